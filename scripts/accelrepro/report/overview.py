def overview(x): return ""
