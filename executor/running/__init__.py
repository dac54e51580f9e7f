"""From an admitted call to a confined process, and what that process changed."""
