"""What a tool is, how one is declared, and the tools that a supervisor knows."""
