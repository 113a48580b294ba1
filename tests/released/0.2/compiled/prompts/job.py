# Written by a model, through `tooldeck compile` (27d62049). You may edit it.
# /// tooldeck
# format = 1
# template = "adf65f15399b"
# writes = ["shop__ship"]
# tools."shop__ship" = "05a947973595"
# tools."shop__stock" = "6ca6ac4d001e"
# ///

left = (await stock(name=row["name"]))["left"]
await ship(name=row["name"], count=left)
"Shipped."
