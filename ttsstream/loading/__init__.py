"""The worker's loop, and the memory and devices that batches pass through."""
