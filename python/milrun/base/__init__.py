"""What every other folder needs: errors, arrays, progress and turns."""
