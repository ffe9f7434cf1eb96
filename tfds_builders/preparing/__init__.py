"""From raw images and points to stored records: what every builder does the same way."""
