"""`mountctl console`: the owner's web page. It shows what `admin` answers, and decides nothing itself.

`server` listens, `admission` lets only the owner in, and `screens` fill the `templates`.
"""
