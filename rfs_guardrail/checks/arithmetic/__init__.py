"""Works the sums of a reply out again."""
