"""Methods side by side, and models side by side."""
