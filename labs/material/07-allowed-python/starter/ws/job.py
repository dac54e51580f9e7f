import csv
import os

with open("../data/sales.csv", encoding="utf-8") as file:
    total = sum(int(row["sold"]) for row in csv.DictReader(file))
with open("total.txt", "w", encoding="utf-8") as file:
    print(total, os.environ.get("LAB_CURRENCY", "(no currency)"), file=file)
