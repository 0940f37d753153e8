//! `flamelake labels`: what a selector can name.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use flamelake_api::status::LabelList;
use flamelake_render::table::Align::{Left, Right};
use flamelake_render::table::{printable, table};
use serde::Serialize;

use crate::args::{LabelsArgs, ReportFormat};
use crate::client::{Client, Route};
use crate::output::{json_line, print, remark};

const VALUES_SHOWN: usize = 8;

#[derive(Serialize)]
struct ValuesOf<'a> {
    values_of: &'a str,
}

pub async fn run(
    LabelsArgs { label, selection, format, source }: LabelsArgs,
) -> anyhow::Result<()> {
    let route = Route::new("labels").with(&selection)?;
    let route = route.with(&ValuesOf { values_of: label.as_deref().unwrap_or_default() })?;
    let answer = Client::open(source).await?.get(route).await?;
    let list: LabelList = answer.json()?;
    if list.types.is_empty() {
        remark(&["No profile matches.".to_owned()]);
    }
    let Some(name) = label else {
        return print(if format == ReportFormat::Json {
            json_line(&answer.body)
        } else {
            text(&list).into()
        });
    };
    let values = match list.labels.get(&name) {
        Some(values) => values,
        None if list.types.is_empty() => &BTreeSet::new(),
        None => bail!("there is no label {name:?}; flamelake labels lists them"),
    };
    print(match format {
        ReportFormat::Json => json_line(&serde_json::to_vec(values)?),
        ReportFormat::Table => {
            values.iter().map(|value| printable(value) + "\n").collect::<String>().into()
        }
    })
}

fn text(LabelList { types, labels, sample_labels }: &LabelList) -> String {
    if types.is_empty() {
        return String::new();
    }
    let mut rows: BTreeMap<&String, Vec<String>> = BTreeMap::new();
    for name in sample_labels {
        rows.insert(
            name,
            vec![name.clone(), String::new(), format!("(on samples: flamelake labels {name})")],
        );
    }
    for (name, values) in labels {
        let shown = Vec::from_iter(values.iter().take(VALUES_SHOWN).map(String::as_str)).join(", ");
        let more = if values.len() > VALUES_SHOWN { ", …" } else { "" };
        rows.insert(name, vec![name.clone(), values.len().to_string(), shown + more]);
    }
    let types = printable(&Vec::from_iter(types.iter().map(String::as_str)).join(", "));
    let table = table(&[("LABEL", Left), ("COUNT", Right), ("VALUES", Left)], rows.into_values());
    format!("{table}\nTypes: {types}\n")
}
