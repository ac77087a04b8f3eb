; The thread pool. Each thread has a span of task numbers, packed in one word as (end << 32 | next).
; It claims chunks from the front of its own span, so that it sees the same data step after step,
; and then from the back of the others'. The job is read only after a claim has succeeded: until
; that chunk is reported done, the job cannot change. So the caller never waits for a thread that
; has claimed nothing, and a thread that wakes late finds either nothing or a valid job.

%Job = type { ptr, ptr, ptr, i64 }  ; kernel, arguments, scratch, bytes of scratch for each thread

@threads = global i64 1
@job = internal global %Job zeroinitializer, align 128
@spans = internal global [256 x [16 x i64]] zeroinitializer, align 128
@unfinished = internal global i64 0, align 128
@busy = internal global i64 0, align 128
@started = internal global i1 false
@sleepers = internal global i64 0, align 128
@mutex = internal global [128 x i8] zeroinitializer, align 128
@wakeup = internal global [128 x i8] zeroinitializer, align 128

; Runs chunks from one span until it is empty, and returns how many tasks that was.
define internal i64 @drain(i64 %owner, i64 %me) nounwind {
entry:
  %span = getelementptr [16 x i64], ptr @spans, i64 %owner
  %mine = icmp eq i64 %owner, %me
  br label %look
look:
  %count = phi i64 [0, %entry], [%count, %claim], [%more, %run]
  %word = load atomic i64, ptr %span seq_cst, align 8
  %next = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %left = sub i64 %end, %next
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %done, label %claim
claim:
  %rounded = add i64 %left, 3
  %chunk = lshr i64 %rounded, 2
  %front = add i64 %word, %chunk
  %high = shl i64 %chunk, 32
  %back = sub i64 %word, %high
  %rest = select i1 %mine, i64 %front, i64 %back
  %swap = cmpxchg ptr %span, i64 %word, i64 %rest seq_cst seq_cst
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %tail = sub i64 %end, %chunk
  %first = select i1 %mine, i64 %next, i64 %tail
  %last = add i64 %first, %chunk
  %job = load %Job, ptr @job
  %kernel = extractvalue %Job %job, 0
  %arguments = extractvalue %Job %job, 1
  %scratch = extractvalue %Job %job, 2
  %bytes = extractvalue %Job %job, 3
  %skip = mul i64 %bytes, %me
  %own = getelementptr i8, ptr %scratch, i64 %skip
  call void %kernel(ptr %arguments, i64 %first, i64 %last, ptr %own)
  %more = add i64 %count, %chunk
  br label %look
done:
  ret i64 %count
}

; Drains every span, starting with this thread's own, and returns whether there was any work.
define internal i1 @help(i64 %me) nounwind {
entry:
  %threads = load i64, ptr @threads
  br label %turn
turn:
  %i = phi i64 [0, %entry], [%j, %turn]
  %count = phi i64 [0, %entry], [%total, %turn]
  %ahead = add i64 %me, %i
  %owner = urem i64 %ahead, %threads
  %ran = call i64 @drain(i64 %owner, i64 %me)
  %total = add i64 %count, %ran
  %j = add i64 %i, 1
  %again = icmp ult i64 %j, %threads
  br i1 %again, label %turn, label %end
end:
  %any = icmp ne i64 %total, 0
  br i1 %any, label %report, label %done
report:
  %old = atomicrmw sub ptr @unfinished, i64 %total seq_cst
  br label %done
done:
  ret i1 %any
}

; Watches only its own span while idle: first spinning, for about half a millisecond, then asleep.
; It yields now and then, in case it shares a core with the thread that it is waiting for.
define internal ptr @worker(ptr %number) nounwind {
entry:
  %me = ptrtoint ptr %number to i64
  br label %work
work:
  %any = call i1 @help(i64 %me)
  br label %spin
spin:
  %spins = phi i64 [0, %work], [%more, %next]
  %ready = call i1 @has_tasks(i64 %me)
  br i1 %ready, label %work, label %wait
wait:
  call void @relax()
  %more = add i64 %spins, 1
  %low = and i64 %more, 255
  %due = icmp eq i64 %low, 0
  br i1 %due, label %yield, label %next
yield:
  call i32 @sched_yield()
  br label %next
next:
  %patient = icmp ult i64 %more, 20000
  br i1 %patient, label %spin, label %lock
lock:
  call i32 @pthread_mutex_lock(ptr @mutex)
  %before = atomicrmw add ptr @sleepers, i64 1 seq_cst
  %late = call i1 @has_tasks(i64 %me)
  br i1 %late, label %unlock, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %unlock
unlock:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %work
}

define internal i1 @has_tasks(i64 %owner) nounwind {
  %span = getelementptr [16 x i64], ptr @spans, i64 %owner
  %word = load atomic i64, ptr %span seq_cst, align 8
  %next = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %some = icmp ne i64 %next, %end
  ret i1 %some
}

; A worker that cannot be created is no harm: the others take its tasks.
define internal void @start(i64 %threads) nounwind {
entry:
  %handle = alloca ptr
  store i1 true, ptr @started
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  br label %spawn
spawn:
  %i = phi i64 [1, %entry], [%j, %spawn]
  %number = inttoptr i64 %i to ptr
  call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %number)
  %j = add i64 %i, 1
  %again = icmp ult i64 %j, %threads
  br i1 %again, label %spawn, label %done
done:
  ret void
}

; Runs tasks 0 to %tasks of a kernel. A caller that finds the pool taken runs them all itself.
define void @pool_run(ptr %kernel, ptr %arguments, i64 %tasks, ptr %scratch, i64 %bytes) nounwind {
entry:
  %threads = load i64, ptr @threads
  %several = icmp ugt i64 %threads, 1
  br i1 %several, label %take, label %alone
take:
  %swap = cmpxchg ptr @busy, i64 0, i64 1 seq_cst seq_cst
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %taken, label %alone
alone:
  call void %kernel(ptr %arguments, i64 0, i64 %tasks, ptr %scratch)
  ret void
taken:
  %started = load i1, ptr @started
  br i1 %started, label %post, label %start
start:
  call void @start(i64 %threads)
  br label %post
post:
  %job0 = insertvalue %Job poison, ptr %kernel, 0
  %job1 = insertvalue %Job %job0, ptr %arguments, 1
  %job2 = insertvalue %Job %job1, ptr %scratch, 2
  %job3 = insertvalue %Job %job2, i64 %bytes, 3
  store %Job %job3, ptr @job
  store atomic i64 %tasks, ptr @unfinished release, align 8
  br label %deal
deal:
  %i = phi i64 [0, %post], [%j, %deal]
  %next = phi i64 [0, %post], [%end, %deal]
  %j = add i64 %i, 1
  %share = mul i64 %tasks, %j
  %end = udiv i64 %share, %threads
  %high = shl i64 %end, 32
  %word = or i64 %high, %next
  %span = getelementptr [16 x i64], ptr @spans, i64 %i
  store atomic i64 %word, ptr %span seq_cst, align 8
  %again = icmp ult i64 %j, %threads
  br i1 %again, label %deal, label %dealt
dealt:
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %wake, label %work
wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  store atomic i64 0, ptr @sleepers seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %work
work:
  %any = call i1 @help(i64 0)
  br label %look
look:
  %spins = phi i64 [0, %work], [%more, %wait], [%more, %yield]
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %done, label %wait
wait:
  call void @relax()
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, 2000
  br i1 %patient, label %look, label %yield
yield:
  call i32 @sched_yield()
  br label %look
done:
  store atomic i64 0, ptr @busy release, align 8
  ret void
}

; For the child of a fork, which has none of the workers.
define void @pool_reset() nounwind {
  store i1 false, ptr @started
  store i64 0, ptr @busy
  store i64 0, ptr @sleepers
  call void @llvm.memset.p0.i64(ptr @spans, i8 0, i64 32768, i1 false)
  ret void
}

declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
