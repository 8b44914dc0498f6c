"""Evidence on answers from memory: the doubt of the writer, and the second opinion of the reader."""
