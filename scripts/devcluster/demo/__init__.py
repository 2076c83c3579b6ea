"""The demo: one job fills a cluster, shrinks for another, and grows back."""
