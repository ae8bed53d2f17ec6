//! The command line of `make chaos` and `make endurance`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use clap::Parser;
use muster_chaos::{clients::Reads, endurance, run};

#[derive(Parser)]
#[command(about)]
enum Task {
    /// Inflict a seeded schedule of faults on a cluster under load, and check what it promises
    Chaos(Chaos),
    /// Deploy without a pause, and check that memory, disk and open files level off
    Endurance {
        /// The muster binary
        #[arg(long)]
        muster: PathBuf,
        #[arg(long, default_value_t = 30)]
        minutes: u32,
    },
}

#[derive(clap::Args)]
struct Chaos {
    /// The muster binary
    #[arg(long)]
    muster: PathBuf,
    /// The seed of the first run; each further run takes the next [default: a random one]
    #[arg(long)]
    seed: Option<u32>,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long the faults of each run go on
    #[arg(long, default_value_t = 180)]
    seconds: u32,
    /// How many runs go side by side
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
    /// Where a run that fails leaves its journal and its nodes' logs
    #[arg(long, default_value = "/var/tmp/muster-chaos")]
    out: PathBuf,
    /// Have a run that passes leave them too
    #[arg(long)]
    keep: bool,
    /// Have clients ask for stale answers and take them for current, which must fail the run
    #[arg(long)]
    plant_stale_reads: bool,
}

fn main() -> ExitCode {
    let task = Task::parse();
    let missing = muster_lab::missing(&muster_chaos::programs());
    if !missing.is_empty() {
        eprintln!("error: this needs {}", missing.join(", "));
        return ExitCode::FAILURE;
    }
    let passed = match task {
        Task::Chaos(arguments) => chaos(&arguments),
        Task::Endurance { muster, minutes } => {
            let report = endurance::run(&muster, Duration::from_mins(minutes.into()));
            println!("{report}");
            report.has_levelled_off()
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn chaos(arguments: &Chaos) -> bool {
    let first = u64::from(arguments.seed.unwrap_or_else(rand::random));
    let (seeds, runs) = (Mutex::new(first..first + u64::from(arguments.runs)), arguments.runs);
    println!("{runs} × {} s of faults, from seed {first}", arguments.seconds);
    let fails = |seed: &u64| {
        let report = run::run(&run::Options {
            muster: arguments.muster.clone(),
            seed: *seed,
            length: Duration::from_secs(arguments.seconds.into()),
            reads: if arguments.plant_stale_reads { Reads::Stale } else { Reads::Current },
            out: arguments.out.clone(),
            keep: arguments.keep,
        });
        println!("{report}");
        !report.violations.is_empty()
    };
    let next = || seeds.lock().ok()?.next();
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let job = |_| scope.spawn(|| Vec::from_iter(std::iter::from_fn(next).filter(fails)));
        let jobs: Vec<_> = (0..arguments.jobs).map(job).collect();
        let ends = jobs.into_iter().map(|job| job.join());
        ends.flat_map(|end| end.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    match failed[..] {
        [] => println!("{runs} of {runs} passed"),
        _ => println!("{} of {runs} failed, with the seeds {failed:?}", failed.len()),
    }
    failed.is_empty()
}
