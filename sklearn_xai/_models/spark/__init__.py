"""Spark ML's models, copied out of the JVM. Nothing here imports pyspark until it meets one."""
