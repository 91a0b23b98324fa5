"""Result sets: archives that let someone else compare with a report, or rerun it."""
