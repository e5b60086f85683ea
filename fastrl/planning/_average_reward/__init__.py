"""The long-run average reward. Its solver is Python, over the other two criteria's."""
