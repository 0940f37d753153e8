//! What an import did, for a person.

use std::collections::BTreeSet;

use flamelake_model::Kind;
use flamelake_model::measure::is_level;
use flamelake_receiver::Receipt;
use flamelake_render::table::Align::Left;
use flamelake_render::table::{printable, table};
use flamelake_render::units;

use super::{Imported, Outcome};

/// A longer import gets one short line for each file.
const DESCRIBED_FILES: usize = 30;

fn contents(file: &Imported) -> String {
    let types = file.receipt.types.iter().map(|of| {
        let nature = match of.kind {
            Kind::Cumulative => " since process start",
            Kind::Delta if is_level(&of.name) => " of change",
            _ => "",
        };
        format!("{} {}{nature}", of.name, units::amount(of.total as f64, &of.unit))
    });
    if file.receipt.stored_before {
        "stored before".to_owned()
    } else {
        types.collect::<Vec<_>>().join("\n")
    }
}

impl Outcome {
    pub fn report(&self) -> String {
        let (imported, refused) = (&self.imported, self.refused);
        let mut text = String::new();
        if (1..=DESCRIBED_FILES).contains(&imported.len()) {
            let rows = imported.iter().map(|file| {
                let Receipt { service, instance, time, time_substituted, .. } = &file.receipt;
                let time =
                    if *time_substituted { "none, so now".to_owned() } else { units::time(*time) };
                vec![
                    file.name.clone(),
                    printable(format!("{service} {instance}").trim_end()),
                    time,
                    file.receipt.profile_id.clone(),
                    contents(file),
                ]
            });
            let columns = ["FILE", "SERVICE", "TIME", "ID", "HOLDS"].map(|name| (name, Left));
            text = table(&columns, rows) + "\n";
        } else {
            for Imported { name, receipt } in imported {
                text += &format!("{}  {name}\n", receipt.profile_id);
            }
        }
        let mut said = BTreeSet::new();
        for Imported { name, receipt } in imported {
            for note in receipt.notes.iter().filter(|note| said.insert(*note)) {
                text += &format!("{name}: {}\n", printable(note));
            }
        }
        let repeats = imported.iter().filter(|file| file.receipt.stored_before).count();
        let files = units::counted((imported.len() - repeats) as u64, "file");
        text += &format!("{} {files}", if self.dry_run { "Would import" } else { "Imported" });
        if imported.len() > DESCRIBED_FILES {
            let services: BTreeSet<&str> =
                imported.iter().map(|file| file.receipt.service.as_str()).collect();
            text += &format!(" of {}", services.into_iter().collect::<Vec<_>>().join(", "));
        }
        for (count, fate) in [(repeats as u64, "stored before"), (refused, "refused")] {
            if count > 0 {
                text += &format!("; {count} {fate}");
            }
        }
        text + ".\n"
    }
}
