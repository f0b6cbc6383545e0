import runpy

slugify = runpy.run_path("/app/slug.py")["slugify"]
for text in ("Hello World", "  Two --  gaps ", "Crème brûlée", "Route 66!"):
    print(slugify(text))
