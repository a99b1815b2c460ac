//! Waiting for the device, by blocking or as a future.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::Program;
use crate::objects::OtherThreads;
use crate::{Crash, Error, Result, lock};

const FIRST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// The longest that a future without a timer holds up its executor.
const LONGEST_BLOCKING_PAUSE: Duration = Duration::from_micros(100);

/// An async runtime's sleep.
pub(super) type Timer =
    Arc<dyn Fn(Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

impl Program {
    /// As [`Process::wait`](crate::Process::wait), with all that is known of a crash. Logs and
    /// traces arrive meanwhile.
    pub fn wait(&self, time: Duration) -> Result<()> {
        self.wait_and_drain(time)?;
        self.release_finished();
        Ok(())
    }

    /// Waits until `poll` gives something, or for about `limit`. `what` names it in the error.
    ///
    /// The limit is in the device's time. A simulator's can pass at once, so while another thread of
    /// this program may be feeding the device, the limit must have passed in real time too.
    ///
    /// ```no_run
    /// # fn wait(program: &dpa_host::Program, done: &dpa_host::HostBuffer<u64>) -> dpa_host::Result<u64> {
    /// let limit = std::time::Duration::from_secs(1);
    /// program.wait_for("the result", limit, || Ok(Some(done.get(0)?).filter(|&sum| sum != 0)))
    /// # }
    /// ```
    pub fn wait_for<T>(
        &self,
        what: &str,
        limit: Duration,
        mut poll: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let (process, began) = (self.process(), Instant::now());
        let mut writer_changes = process.writers().note_this_thread();
        // The pauses are added up rather than timed, because the device's time is not the host's.
        let (mut waited, mut pause) = (Duration::ZERO, FIRST_PAUSE);
        let (mut is_first_round, mut is_last_round) = (true, false);
        loop {
            if let Some(result) = poll()? {
                return Ok(result);
            }
            if std::mem::take(&mut is_first_round) && !limit.is_zero() {
                // Resets the record of other threads' activity: only what they do during this wait
                // prolongs it.
                process.other_threads(&mut writer_changes);
            }
            if waited < limit {
                self.wait(pause)?;
                waited += pause;
                pause = (pause * 2).min(LONGEST_PAUSE);
                continue;
            }
            // The device gets more time only if another host thread has acted on it. So unrelated host
            // threads do not change a simulated run.
            let is_late = began.elapsed() >= limit;
            match process.other_threads(&mut writer_changes) {
                OtherThreads::Acted if !is_last_round => {
                    (waited, pause, is_last_round) = (Duration::ZERO, FIRST_PAUSE, is_late);
                    // Once the time is up, the device gets only one more pause to respond to that thread.
                    if is_late {
                        waited = limit.saturating_sub(LONGEST_PAUSE);
                    }
                }
                OtherThreads::MayAct if !is_late => std::thread::sleep(LONGEST_PAUSE),
                _ => return Err(Error::Timeout(what.to_owned())),
            }
        }
    }

    /// Gives this program's futures the runtime's way to sleep, such as `tokio::time::sleep`.
    ///
    /// A device cannot wake the host, so a pending future polls. With a timer it does
    /// so every millisecond, and leaves the executor free in between. Without one it works on any
    /// executor, but holds that up for 100 µs at a time, and has itself polled again at once.
    pub fn set_timer<F: Future + Send + 'static>(
        &self,
        sleep: impl Fn(Duration) -> F + Send + Sync + 'static,
    ) {
        *lock(&self.0.timer) = Some(Arc::new(move |time| {
            let sleep = sleep(time);
            Box::pin(async move { drop(sleep.await) })
        }));
    }

    /// As [`wait_for`](Self::wait_for), as a future. It has no limit: drop it to give up, as a
    /// runtime's `timeout` does.
    pub async fn wait_for_async<T>(
        &self,
        mut poll: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(result) = poll()? {
                return Ok(result);
            }
            let timer = lock(&self.0.timer).clone();
            if timer.is_some() {
                self.explain(self.process().elapse(LONGEST_PAUSE))?;
                self.wait(Duration::ZERO)?;
            } else {
                self.wait(pause)?;
                pause = (pause * 2).min(LONGEST_BLOCKING_PAUSE);
            }
            // Other tasks get a turn even if the device always answers within a step.
            yield_now().await;
            if let Some(sleep) = timer {
                if let Some(result) = poll()? {
                    return Ok(result);
                }
                sleep(LONGEST_PAUSE).await;
            }
        }
    }

    /// Ends when the device process dies. Logs and traces arrive meanwhile.
    pub async fn crashed(&self) -> Result<Crash> {
        match self.wait_for_async(|| Ok(None)).await {
            Err(Error::Crashed(crash)) => Ok(*crash),
            other => other,
        }
    }
}

async fn yield_now() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
