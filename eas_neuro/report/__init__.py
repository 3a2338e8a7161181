"""What people read and watch: energy tables, clips, and the HTML page."""
