import runpy

median = runpy.run_path("/app/stats.py")["median"]
for values in ([3, 1, 2], [4, 1, 3, 2], [7], [10, -10]):
    print(float(median(values)), values)
