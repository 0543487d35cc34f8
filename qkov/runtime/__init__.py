"""What a running stage or command needs: errors, progress, memory and the device."""
