"""Search: derived indexes that carry no authority, and the ranking over them.

The gateway enters by `service`, which imports nothing heavy, so that an idle mount stays small.
"""
