"""`whyrl report`: turns run folders into tables, figures and one HTML page."""
