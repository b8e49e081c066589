"""What every training script needs: agreement among ranks, a stop signal and checkpoints."""
