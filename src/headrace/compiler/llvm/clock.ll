; Times the kernels of one call for the profiler. The entry calls @mark before each kernel with its
; number, counting from 1, and with 0 when it stops running kernels.
;
; A log is an array of i64: the address of @mark, the number and the time of the latest mark, the
; room that is left for events, where the next one goes, and then two totals for each number: calls
; and nanoseconds. An event is a number and a time.

define void @mark(ptr %log, i64 %number) nounwind {
entry:
  %time = alloca { i64, i64 }
  %clock = load i32, ptr @clock
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %pair = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %pair, 0
  %fraction = extractvalue { i64, i64 } %pair, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %this = insertelement <2 x i64> poison, i64 %number, i32 0
  %event = insertelement <2 x i64> %this, i64 %now, i32 1

  %latest = getelementptr i64, ptr %log, i64 1
  %before = load <2 x i64>, ptr %latest, align 8
  store <2 x i64> %event, ptr %latest, align 8
  %ended = extractelement <2 x i64> %before, i32 0
  %passed = sub <2 x i64> %event, %before
  %more = insertelement <2 x i64> %passed, i64 1, i32 0
  %totals = getelementptr i64, ptr %log, i64 5
  %total = getelementptr [2 x i64], ptr %totals, i64 %ended
  %old = load <2 x i64>, ptr %total, align 8
  %new = add <2 x i64> %old, %more
  store <2 x i64> %new, ptr %total, align 8

  %space = getelementptr i64, ptr %log, i64 3
  %room = load i64, ptr %space
  %full = icmp eq i64 %room, 0
  br i1 %full, label %done, label %append
append:
  %less = sub i64 %room, 1
  store i64 %less, ptr %space
  %cursor = getelementptr i64, ptr %log, i64 4
  %next = load ptr, ptr %cursor
  store <2 x i64> %event, ptr %next, align 8
  %after = getelementptr i64, ptr %next, i64 2
  store ptr %after, ptr %cursor
  br label %done
done:
  ret void
}

@clock = global i32 0
declare i32 @clock_gettime(i32, ptr)
