# The default recipe sets no keys, because every key has its default value.
# It has RAD-MMM's mel and scaling, librosa 0.11's pYIN from 50 Hz, the exact prior and no filters.
