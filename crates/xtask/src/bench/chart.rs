//! Draws how far Muster is ahead of each peer, as SVG.

use std::fmt::{self, Write};

use super::Kind;
use crate::three_digits;

const PEERS: [(Kind, &str); 2] = [(Kind::Swarm, "#2b6cb0"), (Kind::Nomad, "#c05621")];

/// In pixels: where the bars begin, a tenfold lead, a bar's thickness, and a row's height.
const ORIGIN: f64 = 340.0;
const DECADE: f64 = 170.0;
const BAR: f64 = 11.0;
const ROW: f64 = 32.0;

/// One row of the benchmark, and how many times as good Muster is as each peer.
pub struct Leads {
    pub title: String,
    pub over: Vec<(Kind, f64)>,
}

/// The scale is logarithmic. A peer that is ahead gets no bar, only its figure.
pub fn draw(rows: &[Leads]) -> Result<String, fmt::Error> {
    let (width, bottom) = (ORIGIN + 2.9 * DECADE, ROW * (rows.len() + 1) as f64);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{}' y='18' text-anchor='end'>How many times as good Muster is as</text>\n",
        bottom + 24.0,
        ORIGIN - 8.0
    );
    for ((peer, colour), place) in PEERS.into_iter().zip([0.0, 70.0]) {
        let x = ORIGIN + place;
        writeln!(svg, "<text x='{x}' y='18' fill='{colour}' font-weight='bold'>{peer:?}</text>")?;
    }
    for lead in [1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0] {
        let (x, y) = (ORIGIN + length(lead), bottom + 14.0);
        writeln!(svg, "<path d='M{x:.0} {ROW}V{bottom}' stroke='#ddd'/>")?;
        writeln!(svg, "<text x='{x:.0}' y='{y}' text-anchor='middle'>{lead}×</text>")?;
    }
    for (Leads { title, over }, place) in rows.iter().zip(1..) {
        let (x, top) = (ORIGIN - 8.0, ROW * f64::from(place) + 4.0);
        writeln!(svg, "<text x='{x}' y='{}' text-anchor='end'>{title}</text>", top + 15.0)?;
        for ((peer, colour), y) in PEERS.into_iter().zip([top, top + BAR + 1.0]) {
            let Some(&(_, lead)) = over.iter().find(|(kind, _)| *kind == peer) else { continue };
            let (long, figure) = (length(lead), three_digits(lead));
            writeln!(
                svg,
                "<g fill='{colour}'><rect x='{ORIGIN}' y='{y}' width='{long:.0}' height='{BAR}'/>\
                 <text x='{:.0}' y='{}' font-size='11'>{figure}×</text></g>",
                ORIGIN + long + 4.0,
                y + BAR - 1.0
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}

fn length(lead: f64) -> f64 {
    DECADE * lead.log10().clamp(0.0, 2.6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_grows_by_one_length_for_each_tenfold_lead() {
        let over = vec![(Kind::Swarm, 100.0), (Kind::Nomad, 0.5), (Kind::Bare, 10.0)];
        let svg = draw(&[Leads { title: "Start".into(), over }]).unwrap();
        let bars: Vec<_> = svg.lines().filter(|line| line.starts_with("<g ")).collect();
        assert_eq!(bars.len(), 2, "{svg}");
        assert!(bars[0].contains("width='340'") && bars[0].contains(">100×<"), "{svg}");
        assert!(bars[1].contains("width='0'") && bars[1].contains(">0.500×<"), "{svg}");
    }
}
