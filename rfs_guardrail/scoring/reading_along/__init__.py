"""Reads a reply while a server writes it, so that little is left to read once it is whole.

A ReplyCollector passes the server's chunks to an UnfinishedAnswer. The Follower's thread reads the new text of all
such answers into their PartialReadings, and the scorer goes on from there.
"""
