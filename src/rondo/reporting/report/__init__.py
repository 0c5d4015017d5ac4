"""From run folders to a page of charts: runs, groups, charts, drawing, page, writing."""
