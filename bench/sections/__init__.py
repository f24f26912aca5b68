"""The benchmark's sections. Their functions take the number of rounds, and each fills a table."""
