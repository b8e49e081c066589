# RAD-MMM's mel, f0 range and scalings, with today's pYIN, the exact prior and no filter.
# These are the defaults of every key, so there is nothing to set.
