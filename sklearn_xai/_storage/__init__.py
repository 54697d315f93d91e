"""Opening stored files, and migrating those of earlier releases."""
