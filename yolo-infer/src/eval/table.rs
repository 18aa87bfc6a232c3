//! Scores as text.

use super::{Metrics, Scores, matching::Measure};

impl Scores {
    /// The scores as a table of text, with the columns of YOLOv5's `val.py`, and then the best confidence
    /// threshold. Masks or keypoints follow in a table of their own.
    pub fn table(&self) -> String {
        let line = |name: &str, cells: [String; 6]| {
            let cells = cells.map(|cell| format!("{cell:>11}")).concat();
            format!("{:>22}{cells}\n", name.replace(char::is_control, " "))
        };
        let row = |name: &str, row: &Metrics| {
            let [p, r, map50, map] =
                [row.precision, row.recall, row.map50, row.map].map(|x| format!("{x:.3}"));
            line(name, [self.all.images.to_string(), row.instances.to_string(), p, r, map50, map])
        };
        let (title, things) = match self.measure {
            Measure::Boxes => ("Class", "boxes"),
            Measure::Masks => ("Class (masks)", "masks"),
            Measure::Keypoints => ("Class (keypoints)", "keypoints"),
        };
        let head = ["Images", "Instances", "P", "R", "mAP50", "mAP50-95"].map(String::from);
        let mut table = line(title, head) + &row("all", &self.all);
        table.extend(self.classes.iter().map(|class| row(&class.name, &class.metrics)));
        table += &match (self.confidence, self.all.f1) {
            (_, 0.0) => format!("No confidence threshold is best for {things}: none is right\n"),
            (best, f1) => format!(
                "The best confidence threshold for {things} is {best:.3}, with a mean F1 of {f1:.3}\n"
            ),
        };
        let more = self.masks.iter().chain(&self.keypoints);
        table.extend(more.map(|scores| format!("\n{}", scores.table())));
        table
    }
}
