"""What every package uses: errors, data types, spaces, options and the process's set-up."""
