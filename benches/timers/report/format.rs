//! Numbers to three significant digits, and tables that also line up in a terminal.

use crate::results::Spread;
use crate::sample::Unit;

pub fn figure(value: f64, unit: Unit) -> String {
    let (divisor, symbol) = magnitude(value, unit);
    format!("{}{symbol}", number(value / divisor, unit))
}

pub fn spread(
    &Spread {
        least,
        median,
        most,
    }: &Spread,
    unit: Unit,
) -> String {
    let (divisor, _) = magnitude(median, unit);
    let [least, most] = [least, most].map(|value| number(value / divisor, unit));
    if least == most {
        return figure(median, unit);
    }
    format!("{} ({least}–{most})", figure(median, unit))
}

pub fn ratio(ratio: f64) -> String {
    if ratio > 0.0 && ratio < 0.1 {
        let decimals = 1 - ratio.log10().floor() as isize;
        return format!("{ratio:.*} ×", decimals as usize);
    }
    format!("{ratio:.2} ×")
}

fn magnitude(value: f64, unit: Unit) -> (f64, &'static str) {
    let symbols: &[_] = match unit {
        Unit::Nanos => &[" ns", " µs", " ms", " s"],
        Unit::Bytes => &[" B", " kB", " MB", " GB"],
        Unit::Count => &[""],
        Unit::Percent => &[" %"],
    };
    let thousands = (value.abs().log10() as usize / 3).min(symbols.len() - 1);
    (1000_f64.powi(thousands as i32), symbols[thousands])
}

fn number(value: f64, unit: Unit) -> String {
    let decimals = match (unit, value.abs()) {
        (Unit::Count, _) | (_, 0.0 | 100.0..) => 0,
        (_, 10.0..) => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn print_table(header: &[&str], mut lines: Vec<Vec<String>>) {
    lines.insert(0, header.iter().map(ToString::to_string).collect());
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .fold(3, usize::max)
    };
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());

    for line in lines {
        let cells = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        println!("| {} |", Vec::from_iter(cells).join(" | "));
    }
}
