"""What every layer needs: keys, validation, paths and hardware."""
