"""From written text to symbols: cleaners, phonemes and symbol tables."""
