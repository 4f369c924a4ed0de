"""What every layer uses: limits, threads, memory, devices, the user's classes, and progress bars."""
