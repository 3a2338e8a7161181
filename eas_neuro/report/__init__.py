"""What people read and watch: energy tables, clips, and the HTML page."""

# Boxes that score less are kept for mAP, but would only clutter a picture.
CONFIDENT = 0.3
