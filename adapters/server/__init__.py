"""`rfs-guard serve`: a proxy with OpenAI's chat API, a scoring route and a chat page."""
