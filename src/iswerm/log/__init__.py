"""`Log`, its checks, the readers and feature encoding."""
