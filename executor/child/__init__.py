"""Code that runs in the sandbox. Every call imports it afresh, so it imports little."""
