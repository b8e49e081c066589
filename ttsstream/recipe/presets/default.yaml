# RAD-MMM's mel and scalings, with today's pYIN from 50 Hz, the exact prior and no filter.
# These are the defaults of every key, so there is nothing to set.
