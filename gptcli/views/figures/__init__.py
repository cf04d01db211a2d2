"""What the figure of each view shows. The layout, caption and page come from ../svg/."""
