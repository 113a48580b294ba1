# Written by a model, through `tooldeck compile` (561b2b2a). You may edit it.
# /// tooldeck
# format = 2
# template = "adf65f15399b"
# prompt = "default"
# writes = ["office__ship"]
# tools."office__ship" = "67e533567159"
# tools."office__stock" = "6ca6ac4d001e"
# [results."office__ship"]
# "$" = { kinds = ["object"] }
# [results."office__stock"]
# "$" = { kinds = ["object"], fields = [["left", "status"]] }
# "$.left" = { kinds = ["number"] }
# "$.status" = { kinds = ["text"], case = "lower", values = ["40e"] }
# ///

stocked = await stock(name=row["name"])
if stocked["status"] != "ready" or len(row["name"]) > 8:
    hand_over("This order needs a look.")
await ship(name=row["name"], count=stocked["left"])
"Shipped."
