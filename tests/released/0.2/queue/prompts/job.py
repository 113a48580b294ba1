await record(log="calls.txt", text=f"{row['text']} first")
word = await ask(f"{row['text']} one")
await record(log="calls.txt", text=word)
await ask(f"{row['text']} two")
