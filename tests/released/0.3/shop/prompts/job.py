# Written by a model, through `tooldeck compile` (0eff2949). You may edit it.
# /// tooldeck
# format = 2
# template = "e9fa2292ee93"
# prompt = "5391419542ff"
# writes = ["shop__ship"]
# tools."shop__orders" = "7347384cbf2e"
# tools."shop__ship" = "a814fbda8dea"
# returns."shop__orders" = "list"
# returns."shop__ship" = "data"
# [results."shop__orders"]
# "$" = { kinds = ["list"] }
# "$[]" = { kinds = ["object"] }
# [results."shop__ship"]
# "$" = { kinds = ["object"] }
# ///

found = await orders(name=row["name"])
await ship(name=row["name"], count=len(found))
"Shipped."
