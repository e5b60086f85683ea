//! Acts on the policy that ../c/train.py saved, and compares its actions with those in Python.
//!
//!     rustc --edition 2021 -O act.rs $(pkg-config --libs fastrl)
//!     ./act ../c/policy.flat ../c/actions.txt

use std::error::Error;
use std::ffi::{c_void, CStr, CString};
use std::os::raw::{c_char, c_int};
use std::{env, fs, ptr};

// From fastrl.h.
extern "C" {
    fn fastrl_last_error() -> *const c_char;
    fn fastrl_policy_load(path: *const c_char, policy: *mut *mut c_void) -> c_int;
    fn fastrl_policy_destroy(policy: *mut c_void);
    fn fastrl_policy_act(
        policy: *mut c_void,
        observation: *const f64,
        observation_size: i64,
        mask: *const u8,
        mask_size: i64,
        action: *mut f64,
        action_size: i64,
    ) -> c_int;
}

type Outcome<T> = Result<T, Box<dyn Error>>;

fn check(status: c_int) -> Outcome<()> {
    match status {
        0 => Ok(()),
        // SAFETY: the message lasts until this thread's next failure, and is copied at once.
        _ => Err(unsafe { CStr::from_ptr(fastrl_last_error()) }.to_string_lossy().into()),
    }
}

struct Policy(*mut c_void);

impl Policy {
    fn load(path: &str) -> Outcome<Self> {
        let (path, mut handle) = (CString::new(path)?, ptr::null_mut());
        // SAFETY: both pointers are valid for the call, which keeps neither.
        check(unsafe { fastrl_policy_load(path.as_ptr(), &mut handle) })?;
        Ok(Self(handle))
    }

    fn act(&self, observation: &[f64], action: &mut [f64]) -> Outcome<()> {
        let (inputs, outputs) = (observation.len() as i64, action.len() as i64);
        let (from, to) = (observation.as_ptr(), action.as_mut_ptr());
        // SAFETY: the library checks the sizes before it touches either slice.
        check(unsafe { fastrl_policy_act(self.0, from, inputs, ptr::null(), 0, to, outputs) })
    }
}

impl Drop for Policy {
    fn drop(&mut self) {
        // SAFETY: the handle came from `load`, and nothing else has it.
        unsafe { fastrl_policy_destroy(self.0) }
    }
}

fn main() -> Outcome<()> {
    let paths: Vec<String> = env::args().skip(1).collect();
    let [policy, cases]: [String; 2] =
        paths.try_into().map_err(|_| "usage: act policy.flat actions.txt")?;
    let policy = Policy::load(&policy)?;

    let (mut actions, mut worst) = (0, 0.0_f64);
    for line in fs::read_to_string(cases)?.lines() {
        let numbers: Vec<f64> = line.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let (expected, observation) = numbers.split_last().ok_or("a line is empty")?;
        let mut force = [0.0];
        policy.act(observation, &mut force)?;
        worst = worst.max((force[0] - expected).abs());
        actions += 1;
    }
    println!("{actions} actions are within {worst} N of Python's.");
    if actions == 0 || worst >= 1e-3 {
        return Err("the actions differ".into());
    }
    Ok(())
}
