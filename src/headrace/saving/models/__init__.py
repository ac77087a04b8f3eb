"""SavedModels: `loading.load` and `exporting.save`, and what the two share."""
