//! The results as Markdown.

mod format;
mod targets;

use std::iter;

use crate::catalog::{Size, Workload};
use crate::results::{Results, Row, Table};
use crate::sample::{EARLY, Metric, Sample};
use crate::timer::Timer;

pub fn print(results: &Results) {
    println!("{}\n", results.setting);
    match results.size {
        Size::Full => println!(
            "A figure is the median of the runs, with the least and the most in brackets; `early` is \
             their sum.\nA ratio is tourbillon's figure over that row's, so below 1 tourbillon is ahead."
        ),
        Size::Quick => {
            println!("The workloads were shrunk by `--quick`: these figures measure nothing.")
        }
    }

    let (floors, timers): (Vec<_>, Vec<_>) = results
        .tables
        .iter()
        .partition(|table| table.workload.timers == [Timer::Bare]);
    for table in timers {
        print_workload(table);
    }
    print_floors(&floors);
    if results.size == Size::Full {
        targets::print(results);
    }
}

/// One run on one line.
pub fn progress(workload: &Workload, sample: &Sample) -> String {
    let figures = workload.columns.iter().filter_map(|metric| {
        Some(format!(
            "{}: {}",
            metric.title,
            format::figure(sample.get(metric.key)?, metric.unit)
        ))
    });
    Vec::from_iter(figures).join(", ")
}

fn print_workload(table: &Table) {
    let Workload {
        name,
        summary,
        columns,
        ..
    } = table.workload;
    println!("\n### {name}\n\n{summary} Runs: {}.\n", table.runs);

    let compared = columns[0];
    let ratio_title = format!("ratio ({})", compared.title);
    let titles = columns.iter().map(|metric| metric.title);
    let header = Vec::from_iter(iter::once("timer").chain(titles).chain([&*ratio_title]));

    let subject = table.workload.timers[0];
    let ours = table.median(subject, compared.key);
    let lines = table.rows.iter().map(|row| {
        let name = match &row.failure {
            Some(failure) => format!("{}: {failure}", row.timer.name()),
            None => row.timer.name().to_owned(),
        };
        let ratio = match (ours, row.median(compared.key)) {
            (Some(ours), Some(theirs)) if theirs > 0.0 && row.timer != subject => {
                format::ratio(ours / theirs)
            }
            _ => String::new(),
        };
        let cells = columns.iter().map(|&metric| cell(row, metric));
        iter::once(name).chain(cells).chain([ratio]).collect()
    });
    format::print_table(&header, lines.collect());
}

fn print_floors(floors: &[&Table]) {
    let mut lines = Vec::new();
    for Table { workload, rows, .. } in floors {
        for &metric in workload.columns {
            let name = format!("{}, {}", workload.summary, metric.title);
            lines.extend(rows.iter().map(|row| vec![name.clone(), cell(row, metric)]));
        }
    }
    if !lines.is_empty() {
        println!("\n### Floors\n");
        format::print_table(&["step", "figure"], lines);
    }
}

fn cell(row: &Row, metric: Metric) -> String {
    match row.spread(metric.key) {
        None => "n/a".to_owned(),
        Some(_) if metric.key == EARLY.key => format::figure(row.early(), metric.unit),
        Some(spread) => format::spread(&spread, metric.unit),
    }
}
