"""From a history to what is so now: by plain statistics, which need no incident to learn from, and by networks."""
