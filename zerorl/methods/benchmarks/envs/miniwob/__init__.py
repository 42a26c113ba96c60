"""MiniWoB++ (Liu et al., 2018): small web pages, each with a goal, in a real Chromium."""
