"""Cuts an answer into the parts that are checked one by one."""
